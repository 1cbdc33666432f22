# A controller in the style of kubeadm: static pods with named ports, and a kubelet whose flags come from
# variables. The test adds certificates and kubeconfigs.
storage:
  files:
    - path: /var/lib/kubelet/flags.env
      contents: {inline: 'GENERATED="--hostname-override=cp1 --v 2"'}
    - path: /var/lib/kubelet/config.yaml
      contents:
        inline: |
          apiVersion: kubelet.config.k8s.io/v1beta1
          kind: KubeletConfiguration
          clusterDNS: [10.96.0.10]
          staticPodPath: /etc/kubernetes/manifests
    - path: /etc/kubernetes/manifests/etcd.yaml
      contents:
        inline: |
          kind: Pod
          spec:
            hostNetwork: true
            volumes:
              - {name: pki, hostPath: {path: /etc/kubernetes/pki/etcd}}
              - {name: data, hostPath: {path: /var/lib/etcd}}
            containers:
              - image: registry.k8s.io/etcd:3.6.5-0
                command:
                  - etcd
                  - --name=cp1
                  - --data-dir=/var/lib/etcd
                  - --feature-gates=InitialCorruptCheck=true
                  - --listen-client-urls=https://127.0.0.1:2379,https://192.0.2.11:2379
                  - --listen-peer-urls=https://192.0.2.11:2380
                  - --listen-metrics-urls=http://127.0.0.1:2381
                  - --advertise-client-urls=https://192.0.2.11:2379
                  - --initial-advertise-peer-urls=https://192.0.2.11:2380
                  - --initial-cluster=cp1=https://192.0.2.11:2380
                  - --client-cert-auth=true
                  - --cert-file=/pki/server.crt
                  - --key-file=/pki/server.key
                  - --trusted-ca-file=/pki/ca.crt
                  - --peer-cert-file=/pki/peer.crt
                  - --peer-key-file=/pki/peer.key
                  - --peer-trusted-ca-file=/pki/ca.crt
                ports: [{name: probe-port, containerPort: 2381}]
                livenessProbe:
                  httpGet: {host: 127.0.0.1, port: probe-port, path: "/health?serializable=true"}
                volumeMounts:
                  - {name: pki, mountPath: /pki}
                  - {name: data, mountPath: /var/lib/etcd}
    - path: /etc/kubernetes/manifests/kube-apiserver.yaml
      contents:
        inline: |
          kind: Pod
          spec:
            hostNetwork: true
            volumes:
              - {name: pki, hostPath: {path: /etc/kubernetes/pki}}
            containers:
              - image: registry.k8s.io/kube-apiserver:v1.35.2
                env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
                command: [kube-apiserver]
                args:
                  - --advertise-address=$(POD_IP)
                  - --authorization-mode=Node,RBAC
                  - --etcd-servers=https://127.0.0.1:2379
                  - --etcd-cafile=/etc/kubernetes/pki/etcd/ca.crt
                  - --etcd-certfile=/etc/kubernetes/pki/apiserver-etcd-client.crt
                  - --etcd-keyfile=/etc/kubernetes/pki/apiserver-etcd-client.key
                  - --client-ca-file=/etc/kubernetes/pki/ca.crt
                  - --tls-cert-file=/etc/kubernetes/pki/apiserver.crt
                  - --tls-private-key-file=/etc/kubernetes/pki/apiserver.key
                  - --service-account-issuer=https://kubernetes.default.svc
                  - --service-account-key-file=/etc/kubernetes/pki/sa.pub
                  - --service-account-signing-key-file=/etc/kubernetes/pki/sa.key
                  - --service-cluster-ip-range=10.96.0.0/12
                livenessProbe:
                  httpGet: {scheme: HTTPS, host: 192.0.2.11, port: 6443, path: /livez}
                  initialDelaySeconds: 15
                volumeMounts:
                  - {name: pki, mountPath: /etc/kubernetes/pki}
systemd:
  units:
    - name: kubelet.service
      enabled: true
      contents: |
        [Service]
        ExecStart=/opt/bin/kubelet
        [Install]
        WantedBy=multi-user.target
      dropins:
        - name: 10-cluster.conf
          contents: |
            [Service]
            Environment="ACCESS=--bootstrap-kubeconfig=/etc/kubernetes/first.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
            EnvironmentFile=-/var/lib/kubelet/flags.env
            ExecStart=
            ExecStart=/opt/bin/kubelet --config=/var/lib/kubelet/config.yaml $ACCESS $GENERATED $EXTRA
