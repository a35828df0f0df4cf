"""The states that are explained: how they are collected, stored as a trace, and replayed."""
