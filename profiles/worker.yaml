# A worker is a node (node.yaml) without a controller's taint. It has no CA key and no shared token.
{}
