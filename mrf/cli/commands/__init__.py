"""One module for each command, named as the command is, with a `command` in it.

`mrf --help` imports them all, so they reach the library through the lazy names of `mrf`.
"""
