"""One path loop and one Newton loop, for every family, storage and penalty."""
