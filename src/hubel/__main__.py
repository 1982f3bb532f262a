"""`python -m hubel`."""

from hubel.cli import main

main()
