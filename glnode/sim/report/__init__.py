"""report.html for a backtest, a sweep and a savings replay: one page that loads no other resource."""
