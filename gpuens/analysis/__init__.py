"""From a study to answers: statistics, findings, figures and the HTML report."""
