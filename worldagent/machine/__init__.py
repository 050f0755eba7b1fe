"""What this computer offers: device, precision, cores, memory, compiler and renderer."""
