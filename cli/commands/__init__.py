"""One module for each family of commands. `cli.main` imports only the module of the command that is run."""
