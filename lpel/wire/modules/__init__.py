"""Takes the user's own modules to the cores, in the version that each job was submitted with."""
