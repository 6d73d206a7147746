"""weebill: a neural network compiler and a tiny C runtime for small machines."""
