# Makes the keys of a new tenant, and new signing keys.
# `cenotaph init` rewrites this policy. To change it, make a copy under another name.

path "cenotaph-keys/data/tenants/*" { capabilities = ["create"] }

# "+" is one path segment, which leaves out a key's /config (export, deletion), /rotate and /trim.
path "cenotaph-transit/keys/+" { capabilities = ["create", "read", "update"] }

# Every role checks the mounts' type and settings before it relies on them.
path "sys/mounts/cenotaph-*" { capabilities = ["read"] }
path "cenotaph-keys/config" { capabilities = ["read"] }
path "cenotaph-anchors/config" { capabilities = ["read"] }
