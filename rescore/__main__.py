from rescore.cli import main

main(prog_name="rescore")
