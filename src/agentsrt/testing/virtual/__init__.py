"""The clock, the disk, chance and the event loops, as a simulation has them."""
