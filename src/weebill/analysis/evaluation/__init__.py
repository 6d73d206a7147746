"""`weebill eval`: runs models over a labelled set, and reports the figures of their task."""
