apiVersion: v1
kind: Pod
metadata:
  name: keepalived
  namespace: kube-system
  labels:
    component: keepalived
    tier: control-plane
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  priority: 2000001000
  securityContext:
    seLinuxOptions: {type: spc_t}
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: keepalived
      image: {{yaml images.keepalived}}
      command:
        - keepalived
        - --dont-fork
        - --log-console
        - --no-syslog
        - --vrrp
        - --use-file=/etc/keepalived/keepalived.conf
      resources:
        requests: {cpu: 25m, memory: 16Mi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
          add: [NET_ADMIN, NET_RAW, NET_BROADCAST]
      volumeMounts:
        - {name: config, mountPath: /etc/keepalived/keepalived.conf, readOnly: true}
        # keepalived ignores a tracked file on a read-only mount, and would then keep the VIP regardless of readiness.
        - {name: state, mountPath: /run/firesteel-vip}
  volumes:
    - name: config
      hostPath: {path: /etc/keepalived/keepalived.conf, type: File}
    - name: state
      hostPath: {path: /run/firesteel-vip, type: DirectoryOrCreate}
