from _weft_launcher import main

main()
