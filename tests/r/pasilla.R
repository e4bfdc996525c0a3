# Rscript pasilla.R COUNTS writes the genes that edgeR finds in Bioconductor's pasilla counts.
library(edgeR)
counts <- read.delim(commandArgs(TRUE), row.names = 1)
genes <- calcNormFactors(DGEList(counts[rowSums(counts) >= 30, ]))
design <- cbind(1, paired = c(0, 0, 1, 1, 0, 1, 1), treated = c(0, 0, 0, 0, 1, 1, 1))
test <- glmQLFTest(glmQLFit(estimateDisp(genes, design), design))
found <- rownames(genes)[p.adjust(test$table$PValue, "BH") < 0.05]
write.csv(data.frame(gene = found), "pasilla.csv", row.names = FALSE, quote = FALSE)
