import js from "@eslint/js";
import globals from "globals";

const markup = "/^(innerHTML|outerHTML|insertAdjacentHTML)$/";
const message = "Record contents must stay text, so nothing is parsed as HTML.";

export default [
  { ignores: ["**/vendor/"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-syntax": [
        "error",
        { selector: `Identifier[name=${markup}]`, message },
        { selector: "TemplateElement[value.raw=/dangerouslySetInnerHTML/]", message },
      ],
    },
  },
  { files: ["crates/**"], languageOptions: { globals: globals.browser } },
  { files: ["scripts/**", "tests/**"], languageOptions: { globals: globals.node } },
];
