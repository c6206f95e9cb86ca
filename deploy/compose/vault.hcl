# Vault for compose.yaml. It has no TLS because its network does not leave the host: see keyvault/server.hcl otherwise.

api_addr      = "http://vault:8200"
cluster_addr  = "https://vault:8201"
disable_mlock = true

storage "raft" {
  path                   = "/vault/file"
  node_id                = "cenotaph-1"
  performance_multiplier = 1
}

listener "tcp" {
  address         = "0.0.0.0:8200"
  cluster_address = "0.0.0.0:8201"
  tls_disable     = true
}
