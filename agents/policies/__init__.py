"""Policies: frozen modules from (B,C,H,W) states in [0,1] to (B,K) logits or Q-values."""
