"""One module per command. A `run_*` function's docstring is the command's help text.

`hubel --help` imports all of these modules, so each imports NumPy, Pydantic and torch, and any
module that needs them, only inside its functions.
"""
