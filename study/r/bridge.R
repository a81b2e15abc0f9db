# Serves one script's functions to a Python worker: requests come serialised on stdin, and replies go out as JSON.
local({
  token <- commandArgs(trailingOnly = TRUE)[1]
  requests <- file("stdin", "rb")
  listed <- function(items) paste0("[", paste(items, collapse = ","), "]")
  # Text travels as code points, which no locale can spoil.
  code_points <- function(text) if (validUTF8(text)) listed(utf8ToInt(text)) else listed(as.integer(charToRaw(text)))
  texts <- function(x) listed(vapply(enc2utf8(x), code_points, "", USE.NAMES = FALSE))
  digits <- function(x) {
    written <- sprintf("%.17g", x <- as.double(x))
    if (!all(is.finite(x))) written <- ifelse(is.na(x), "NaN", sub("Inf", "Infinity", written, fixed = TRUE))
    written
  }

  as_json <- function(x) {
    if (is.null(x)) return("null")
    if (is.factor(x)) x <- as.character(x)
    content <- if (is.list(x) && length(x) && all(lengths(x) == 1) && all(vapply(x, is.double, TRUE))) {
      paste0('"items":', listed(paste0('{"numbers":[', digits(unlist(x)), "]}"))) # the usual case, in one step
    } else if (is.list(x)) {
      paste0('"items":', listed(vapply(x, as_json, "")))
    } else if (is.character(x)) {
      if (anyNA(x)) return(as_json(NA))
      paste0('"texts":', texts(x))
    } else if (is.numeric(x) || is.logical(x)) {
      paste0('"numbers":', listed(digits(x)), ',"dim":', listed(dim(x)))
    } else {
      stop("a result must be a number, text or a list, not ", class(x)[1], call. = FALSE)
    }
    paste0("{", content, if (!is.null(names(x))) paste0(',"names":', texts(names(x))), "}")
  }

  answer <- function(request) {
    set.seed(request$seed)
    if (!is.null(request$script)) {
      eval(parse(text = request$script, keep.source = FALSE, encoding = "UTF-8"), globalenv())
      return(NULL)
    }
    method <- get(request$name, globalenv(), mode = "function")
    data <- request$data
    takes_level <- "level" %in% names(formals(method))
    list(value = if (takes_level) method(data, level = request$level) else method(data), takes_level = takes_level)
  }

  while (length(size <- readBin(requests, "integer", endian = "big"))) {
    request <- unserialize(readBin(requests, "raw", size))
    warned <- character()
    reply <- tryCatch(
      withCallingHandlers(
        paste0('"result":', as_json(answer(request))),
        warning = function(condition) {
          warned <<- c(warned, conditionMessage(condition))
          tryInvokeRestart("muffleWarning")
        },
        message = function(condition) tryInvokeRestart("muffleMessage")
      ),
      error = function(condition) {
        call <- conditionCall(condition)
        place <- if (!is.null(call)) paste0(" (in ", substr(deparse(call)[1], 1, 80), ")")
        paste0('"error":', texts(paste0(conditionMessage(condition), place)))
      }
    )
    while (sink.number()) sink()
    cat("\n", token, "{", reply, ',"warnings":', texts(unique(warned)), "}\n", sep = "")
    flush(stdout())
  }
})
