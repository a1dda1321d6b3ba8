"""The ledger: which compile units a build had, and whether the level reached each."""
