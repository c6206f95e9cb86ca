# One Vault node for Cenotaph, on integrated storage with TLS. It listens on loopback:
# to serve other machines, change the four addresses and issue the certificate for that name.

api_addr     = "https://127.0.0.1:8200"
cluster_addr = "https://127.0.0.1:8201"

# Raft maps its database into memory, and mlock would pin all of it. Turn swap off or encrypt it instead.
disable_mlock = true

# Key backups are raft snapshots, so no other storage will do.
storage "raft" {
  path    = "/var/lib/vault"
  node_id = "cenotaph-1"

  # Appends that need a new key wait out every election, so keep elections short.
  performance_multiplier = 1
}

listener "tcp" {
  address         = "127.0.0.1:8200"
  cluster_address = "127.0.0.1:8201"
  tls_cert_file   = "/etc/vault.d/tls.crt"
  tls_key_file    = "/etc/vault.d/tls.key"
  tls_min_version = "tls13"
}
