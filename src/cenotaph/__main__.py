from cenotaph.cli import main

main(prog_name="cenotaph")
