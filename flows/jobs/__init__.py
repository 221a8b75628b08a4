"""One function per command. Its signature is both the command line and the Prefect form."""
