"""Record encoding, control records and their fold, the Merkle tree and signed notes. No I/O, no clock."""
