# With cenotaph-writer: signs approvals, holds and policy changes, and destroys no key.
# `cenotaph init` rewrites this policy. To change it, make a copy under another name.

path "cenotaph-transit/sign/authority-*" { capabilities = ["update"] }

# Every role checks the mounts' type and settings before it relies on them.
path "sys/mounts/cenotaph-*" { capabilities = ["read"] }
path "cenotaph-keys/config" { capabilities = ["read"] }
path "cenotaph-anchors/config" { capabilities = ["read"] }
