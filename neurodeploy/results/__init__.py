"""What results are made of: tables, checks and sums. They hold data, and draw nothing."""
