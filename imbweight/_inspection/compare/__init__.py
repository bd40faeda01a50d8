"""Cross-validate models with and without rebalancing."""
