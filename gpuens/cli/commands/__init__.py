"""One module per subcommand. They import the library inside their functions, to keep ``--help`` quick."""
