"""kpkit's speed, measured beside the same networks written plainly:  python -m benchmarks"""
