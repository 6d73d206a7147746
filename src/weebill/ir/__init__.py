"""The intermediate representation: graphs, and the operators that they are made of."""
