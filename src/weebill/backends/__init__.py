"""Each back end packs a program for one kind of device."""
