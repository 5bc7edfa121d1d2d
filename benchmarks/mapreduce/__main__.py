from benchmarks.mapreduce.comparison import main

main()
