apiVersion: v1
kind: Namespace
metadata:
  name: kube-flannel
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: flannel, namespace: kube-flannel}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flannel}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flannel}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flannel}
subjects:
  - {kind: ServiceAccount, name: flannel, namespace: kube-flannel}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-flannel-cfg, namespace: kube-flannel}
data:
  cni-conf.json: |
    {
      "cniVersion": "0.3.1",
      "name": "cbr0",
      "plugins": [
        {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true} },
        {"type": "portmap", "capabilities": {"portMappings": true} }
      ]
    }
  net-conf.json: |
    {
{{#if pods.ipv4}}
      "Network": "{{pods.ipv4}}",
{{else}}
      "EnableIPv4": false,
{{/if}}
{{#if pods.ipv6}}
      "EnableIPv6": true,
      "IPv6Network": "{{pods.ipv6}}",
{{/if}}
      "Backend": {"Type": "vxlan"}
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel-ds, namespace: kube-flannel}
spec:
  selector:
    matchLabels: {app: flannel}
  template:
    metadata:
      labels: {app: flannel}
    spec:
      serviceAccountName: flannel
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      securityContext:
        seLinuxOptions: {type: spc_t}
      initContainers:
        - name: install-cni-plugin
          image: {{yaml images.flannel_cni_plugin}}
          command: [cp, -f, /flannel, /opt/cni/bin/flannel]
          volumeMounts:
            - {name: plugins, mountPath: /opt/cni/bin}
        - name: install-cni
          image: {{yaml images.flannel}}
          command: [/opt/bin/install-conf, /etc/kube-flannel/cni-conf.json, /etc/cni/net.d/10-flannel.conflist]
          volumeMounts:
            - {name: networks, mountPath: /etc/cni/net.d}
            - {name: config, mountPath: /etc/kube-flannel}
      containers:
        - name: kube-flannel
          image: {{yaml images.flannel}}
          command:
            - /opt/bin/flanneld
            - --kube-subnet-mgr
            - --ip-masq
            # Selects the link by the node's address, not by the default route, and never uses the VIP.
            - --iface=$(NODE_ADDRESS)
{{#if pods.ipv6_first}}
            - --public-ipv6=$(NODE_ADDRESS)
{{/if}}
            - --healthz-ip=127.0.0.1
            - --healthz-port=8081
          env:
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP} }
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name} }
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace} }
            # Connecting to the cluster endpoint requires neither kube-proxy nor a route to the Service range.
            - {name: KUBERNETES_SERVICE_HOST, value: {{yaml cluster.endpoint_host}} }
            - {name: KUBERNETES_SERVICE_PORT, value: "{{cluster.endpoint_port}}"}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 8081, path: /healthz}
            initialDelaySeconds: 60
            periodSeconds: 30
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 8081, path: /readyz}
          resources:
            requests: {cpu: 100m, memory: 50Mi}
          securityContext:
            capabilities: {add: [NET_ADMIN, NET_RAW]}
          volumeMounts:
            - {name: state, mountPath: /run/flannel}
            - {name: config, mountPath: /etc/kube-flannel}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
      volumes:
        - {name: config, configMap: {name: kube-flannel-cfg} }
        - {name: plugins, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate} }
        - {name: networks, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate} }
        - {name: state, hostPath: {path: /run/flannel, type: DirectoryOrCreate} }
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate} }
