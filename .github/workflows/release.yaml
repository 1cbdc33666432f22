# Pushing a tag such as v0.2.0 builds the binaries and attaches them to a draft release. See CONTRIBUTING.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

env:
  GH_TOKEN: ${{ github.token }}
  GH_REPO: ${{ github.repository }}

jobs:
  draft:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Create the draft, with this version's section of the changelog
        run: |
          version=${GITHUB_REF_NAME#v}
          grep --quiet --line-regexp --fixed-strings "version = \"$version\"" Cargo.toml
          awk -v version="$version" '/^## / { is_selected = $2 == version; next } is_selected' CHANGELOG.md >notes.md
          test -s notes.md
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file notes.md

  build:
    needs: draft
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install the C compiler for musl
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - name: Install Rust
        run: rustup toolchain install 1.100 --profile minimal --target "$TARGET" && rustup default 1.100
      - name: Build and test the archive
        run: scripts/package-release "$TARGET"
      - name: Attach the archive and its digest
        run: gh release upload "$GITHUB_REF_NAME" target/dist/*
