- type: function
  function: {name: find, description: Find a city, parameters: {type: object, required: [city], properties: {city: {type: string}}}}
