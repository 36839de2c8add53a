"""A small policy with no pretrained weights, which learns to search and reply on a CPU."""
