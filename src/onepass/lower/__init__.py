"""From a kernel and a schedule to loops over tiles."""
