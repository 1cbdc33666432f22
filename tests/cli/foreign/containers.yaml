# A controller in the style of Typhoon: etcd and the kubelet run in containers, and keys are copied in later.
storage:
  files:
    - path: /etc/hostname
      contents: {inline: one.example.org}
    - path: /etc/systemd/network/00-lan.network
      contents:
        inline: |
          [Match]
          Name=eth0
          [Network]
          Address=10.1.0.11/24
          DNS=10.1.0.1
    - path: /etc/store/store.env
      contents:
        inline: |
          ETCD_NAME=one
          ETCD_DATA_DIR=/data
          ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379
          ETCD_LISTEN_PEER_URLS=https://0.0.0.0:2380
          ETCD_LISTEN_METRICS_URLS=http://0.0.0.0:2381
          ETCD_ADVERTISE_CLIENT_URLS=https://one.example.org:2379
          ETCD_INITIAL_ADVERTISE_PEER_URLS=https://one.example.org:2380
          ETCD_INITIAL_CLUSTER=one=https://one.example.org:2380,two=https://two.example.org:2380
          ETCD_CERT_FILE=/tls/serving.crt
          ETCD_KEY_FILE=/tls/serving.key
          ETCD_TRUSTED_CA_FILE=/tls/clients.crt
          ETCD_PEER_CERT_FILE=/tls/member.crt
          ETCD_PEER_KEY_FILE=/tls/member.key
          ETCD_PEER_TRUSTED_CA_FILE=/tls/members.crt
    - path: /etc/kubernetes/node.yaml
      contents:
        inline: |
          apiVersion: kubelet.config.k8s.io/v1beta1
          kind: KubeletConfiguration
          authentication: {x509: {clientCAFile: ca.crt}}
          clusterDNS: [10.3.0.10]
          healthzPort: 0
          staticPodPath: /etc/kubernetes/manifests
systemd:
  units:
    - name: store.service
      enabled: true
      contents: |
        [Service]
        Environment=IMAGE=registry.example.org/etcd:v3.5.21
        ExecStartPre=/usr/bin/docker run -d --name store --net=host --user 232:232 \
          --env-file /etc/store/store.env \
          -v /etc/store/tls:/tls:ro -v /var/lib/store:/data \
          ${IMAGE}
        ExecStart=/usr/bin/docker logs -f store
        [Install]
        WantedBy=multi-user.target
    - name: kubelet.path
      enabled: true
      contents: |
        [Path]
        PathExists=/etc/kubernetes/join.conf
        [Install]
        WantedBy=multi-user.target
    - name: kubelet.service
      contents: |
        [Service]
        EnvironmentFile=/run/metadata/cloud
        ExecStartPre=-/usr/bin/sh -c "podman inspect --format '{{.State.Pid}}' kubelet || podman rm kubelet"
        ExecStart=/usr/bin/podman run --name kubelet --privileged --pid host --network host \
          --mount type=bind,source=/etc/kubernetes,target=/etc/kubernetes \
          --volume /var/lib/kubelet:/var/lib/kubelet:rshared,z \
          registry.example.org/kubelet:v1.36.1 \
          --config /etc/kubernetes/node.yaml \
          --bootstrap-kubeconfig=/etc/kubernetes/join.conf \
          --kubeconfig=/var/lib/kubelet/kubeconfig \
          --node-ip=${CLOUD_PRIVATE_IPV4} \
          --node-labels=node.kubernetes.io/controller="true"
