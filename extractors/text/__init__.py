"""Dialog files, their tokens, and word vectors from GloVe and ELMo."""
