//! The meaning of each component's settings.

mod apiserver;
mod config_file;
mod control_plane;
mod controllers;
mod etcd;
mod kubelet;

use super::analyzer::ComponentAnalyzer;
use super::cache::ParseCache;
use super::file_tree::FileTree;
use super::process::Process;
use crate::verify::finding::Report;
use crate::verify::schema::Component;

/// Adds the settings from variables and config files to `process`, each as its equivalent flag.
pub fn load_settings(process: &mut Process, cache: &ParseCache, files: &FileTree, report: &mut Report) {
    match process.component {
        Component::Etcd => etcd::load_settings(process, cache, files, report),
        Component::Kubelet => kubelet::load_settings(process, cache, files, report),
        Component::ApiServer | Component::ControllerManager | Component::Scheduler => {}
    }
}

pub fn analyze_component(analyzer: &mut ComponentAnalyzer) {
    match analyzer.process.component {
        Component::Etcd => etcd::analyze_etcd(analyzer),
        Component::Kubelet => kubelet::analyze_kubelet(analyzer),
        Component::ApiServer => apiserver::analyze_api_server(analyzer),
        Component::ControllerManager => controllers::analyze_controller_manager(analyzer),
        Component::Scheduler => controllers::analyze_scheduler(analyzer),
    }
}
