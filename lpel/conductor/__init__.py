"""The scheduler and the energy loop, behind one mailbox."""
