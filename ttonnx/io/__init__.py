"""Files: finding, reading, and writing them whole or not at all."""
