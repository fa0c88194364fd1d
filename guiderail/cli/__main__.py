from guiderail.cli import main

main(prog_name="guiderail")
