"""What really ran: samples of the instruction pointer, and the code found there."""
