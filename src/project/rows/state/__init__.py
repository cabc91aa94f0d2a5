"""What earlier loads have stored beside the rows: one model, and its migration."""
