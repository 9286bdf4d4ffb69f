from torchlint._cli import main

main(prog_name="torchlint")
