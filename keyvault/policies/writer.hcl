# Reads and appends events, and signs checkpoints.
# `cenotaph init` rewrites this policy. To change it, make a copy under another name.

# Never "update": the mount keeps one version, so an overwrite would destroy a key.
path "cenotaph-keys/data/subjects/*" { capabilities = ["create", "read"] }
path "cenotaph-keys/data/tenants/*" { capabilities = ["read"] }
path "cenotaph-anchors/data/*" { capabilities = ["create", "read", "update"] }
path "cenotaph-transit/sign/checkpoint-*" { capabilities = ["update"] }

# Every role checks the mounts' type and settings before it relies on them.
path "sys/mounts/cenotaph-*" { capabilities = ["read"] }
path "cenotaph-keys/config" { capabilities = ["read"] }
path "cenotaph-anchors/config" { capabilities = ["read"] }
