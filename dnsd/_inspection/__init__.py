"""What a trained model has learned, as figures; and what one of its predictions rests on."""
