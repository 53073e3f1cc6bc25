"""`runner explore`: the search for inputs on which the head is slower or wrong."""
