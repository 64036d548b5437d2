"""KBGN (Jiang et al. 2020). B dialogs, T rounds, N regions, D the width."""
