"""The round trip: draw a random program, compile it, hide its layout, decompile it, and compare."""
