# Signs removals and destroys subjects' keys, which it cannot read.
# `cenotaph init` rewrites this policy. To change it, make a copy under another name.

path "cenotaph-keys/destroy/subjects/*" { capabilities = ["update"] }
path "cenotaph-keys/metadata/subjects/*" { capabilities = ["read"] }
path "cenotaph-keys/data/tenants/*" { capabilities = ["read"] }
path "cenotaph-anchors/data/*" { capabilities = ["create", "read", "update"] }
path "cenotaph-transit/sign/authority-*" { capabilities = ["update"] }
path "cenotaph-transit/sign/checkpoint-*" { capabilities = ["update"] }

# Every role checks the mounts' type and settings before it relies on them.
path "sys/mounts/cenotaph-*" { capabilities = ["read"] }
path "cenotaph-keys/config" { capabilities = ["read"] }
path "cenotaph-anchors/config" { capabilities = ["read"] }
